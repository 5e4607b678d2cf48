"""The commands that need torch. They import it only when they run."""
