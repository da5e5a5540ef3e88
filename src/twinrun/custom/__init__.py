"""Users' own scenarios, from TOML, from Python, or from an installed package."""
