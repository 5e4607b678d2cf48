"""One function a job: typed arguments in, a typed result out. None prints or exits."""
