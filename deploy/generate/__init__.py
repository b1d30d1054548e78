"""The source of the alert rules, the dashboards and the docs' table of metrics: `python -m deploy.generate`."""
