"""Prometheus metrics, added up over workers or replicas."""
