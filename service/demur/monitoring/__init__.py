"""Checks on a model in service: drift, the decision log, audits and load tests."""
