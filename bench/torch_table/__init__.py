"""The rows of the table of operations in PyTorch, for bench/sweep."""
