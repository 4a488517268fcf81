"""An OpenAI-compatible server. `_service` has the handlers, and `_http` and `ray_serve` carry them."""
