"""Running code that is not trusted, such as a model's. See docs/sandbox.md."""

from agentgym.sandbox.client import Sandbox
from agentgym.sandbox.session import CodeFailed

__all__ = ["CodeFailed", "Sandbox"]
