"""One function a job. None prints or exits."""
