"""The service. `app.create_app` builds it, and `process.supervisor` runs it in workers."""
