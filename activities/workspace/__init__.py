"""Snapshots of a workspace: taking them, comparing them, and putting files back."""
