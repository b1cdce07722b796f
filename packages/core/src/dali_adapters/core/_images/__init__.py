"""Images without DALI: formats, options, and the resize kernel."""
