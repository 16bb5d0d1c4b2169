"""The jobs that measure a cell, each a function from cached inputs to one output."""
