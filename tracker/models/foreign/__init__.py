"""Models that are another program's pipeline: a Cobaya input or a CosmoSIS ini."""
