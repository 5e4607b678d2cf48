"""Results as text: the model card, tables and the HTML report."""
