"""From trial records to figures, verdicts and diagnoses. Nothing here calls a model."""
