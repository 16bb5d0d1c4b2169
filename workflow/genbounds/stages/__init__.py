"""The workflow's jobs. Each function is named for its rule, reads its inputs and writes its output."""
