"""Measuring each method's credit against the true advantage of each step."""
