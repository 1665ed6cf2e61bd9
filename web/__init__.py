"""`timeward ui`: one page of what needs a person."""
