"""The run folder's data model and its renderings."""
