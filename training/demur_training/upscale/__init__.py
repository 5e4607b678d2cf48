"""Super-resolution with uncertainty maps: `demur train --task upscale`."""
