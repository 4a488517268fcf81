"""Prometheus metrics, under vLLM's names where it has one."""

from collections.abc import Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onekernel import _core

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PREFIX = "onekernel:"
_LABELS = ["model_name"]
_SECONDS = [step * 10**power / 10_000 for power in range(7) for step in (1, 2, 3, 5, 7.5)]
_TOKENS = [step * 10**power for power in range(6) for step in (1, 2, 5)]


class Metrics(Collector):
    def __init__(self, engine: _core.Engine, model_name: str) -> None:
        self._engine = engine
        self._model_name = model_name
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)

        def histogram(name: str, text: str, buckets: list[float]) -> prometheus.Histogram:
            family = prometheus.Histogram(
                _PREFIX + name, text, _LABELS, buckets=buckets, registry=self._registry
            )
            return family.labels(model_name)

        def counter(name: str, text: str, label: str) -> prometheus.Counter:
            return prometheus.Counter(_PREFIX + name, text, [*_LABELS, label], registry=self._registry)

        tokens = [float(count) for count in _TOKENS]
        self.first_token = histogram("time_to_first_token_seconds", "From arrival to a token.", _SECONDS)
        self.between_tokens = histogram("inter_token_latency_seconds", "From a token to the next.", _SECONDS)
        self._per_token = histogram("request_time_per_output_token_seconds", "A request's mean.", _SECONDS)
        self._latency = histogram("e2e_request_latency_seconds", "From arrival to the end.", _SECONDS)
        self._prompt_tokens = histogram("request_prompt_tokens", "The length of a prompt.", tokens)
        self._new_tokens = histogram("request_generation_tokens", "The length of a completion.", tokens)
        self._endings = counter("request_success", "Requests that have ended.", "finished_reason")
        self._refusals = counter("request_errors", "Errors that were sent to clients.", "status")

    def record_ending(
        self, reason: str, *, prompt_tokens: int, new_tokens: int, seconds: float, decode_seconds: float
    ) -> None:
        self._endings.labels(self._model_name, reason).inc()
        self._latency.observe(seconds)
        self._prompt_tokens.observe(prompt_tokens)
        self._new_tokens.observe(new_tokens)
        if new_tokens > 1:
            self._per_token.observe(decode_seconds / (new_tokens - 1))

    def record_error(self, status: int) -> None:
        self._refusals.labels(self._model_name, status).inc()

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        stats = self._engine.stats()
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, text, value in [
            (gauge, "num_requests_running", "Requests in the batch.", stats.running),
            (gauge, "num_requests_waiting", "Requests that wait for the batch.", stats.waiting),
            (
                gauge,
                "kv_cache_usage_perc",
                "The share of pages in use.",
                stats.used_pages / max(stats.pages, 1),
            ),
            (gauge, "kv_cache_pages", "The size of the KV pool.", stats.pages),
            (gauge, "kv_cache_reusable_pages", "Unused pages that hold a prefix.", stats.cached_pages),
            (counter, "num_preemptions", "Requests that gave their pages up.", stats.preemptions),
            (counter, "prompt_tokens", "Tokens of prompts.", stats.prompt_tokens),
            (counter, "generation_tokens", "Tokens generated.", stats.generated_tokens),
            (counter, "prefix_cache_queries", "Tokens that a prefix hit could save.", stats.prompt_tokens),
            (counter, "prefix_cache_hits", "Tokens that prefix hits saved.", stats.cached_tokens),
            (counter, "launches", "Launches of the kernel.", stats.launches),
            (counter, "spec_decode_num_drafts", "Trees that were verified.", stats.trees),
            (counter, "spec_decode_num_draft_tokens", "Tokens proposed in them.", stats.draft_tokens),
            (counter, "spec_decode_num_accepted_tokens", "Those that were accepted.", stats.accepted_tokens),
        ]:
            family = kind(_PREFIX + name, text, labels=_LABELS)
            family.add_metric([self._model_name], value)
            yield family
