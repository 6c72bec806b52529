"""The search: what to test next, who tests it, and what came of it."""
