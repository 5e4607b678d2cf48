"""The HTTP service. `app.create_app` builds it, and `supervisor.supervise` runs it in workers."""
