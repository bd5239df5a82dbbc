"""Finding the passages that match a query. Start at `shared.open_retriever`."""
