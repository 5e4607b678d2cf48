"""Gives a model that was trained elsewhere uncertainty, gates and a certificate, without torch."""
