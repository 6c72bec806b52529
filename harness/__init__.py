"""The oracle, the campaign, triage, the command line and the Python API."""
