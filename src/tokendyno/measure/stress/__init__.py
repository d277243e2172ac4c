"""The stress load: a seeded mix of valid requests, sized to the engine and taken to its edges."""
