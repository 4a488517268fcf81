"""The command that serves a model over HTTP."""

from typing import Annotated

import typer

from onekernel._options import Options
from onekernel.cli._arguments import Model


def serve(
    model: Model,
    options: Options,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 is all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8000,
    api_key: Annotated[
        list[str] | None,
        typer.Option(
            help="A key that clients must send. May be repeated.",
            envvar=["ONEKERNEL_API_KEY", "VLLM_API_KEY"],
        ),
    ] = None,
    served_model_name: Annotated[
        list[str] | None, typer.Option(help="The model's name in the API; by default MODEL. May be repeated.")
    ] = None,
    max_requests: Annotated[int, typer.Option(help="The most that may run or wait; more get a 503.")] = 1024,
    shutdown_timeout: Annotated[
        float, typer.Option(help="Seconds that requests get to end at shutdown.")
    ] = 10,
    generation_config: Annotated[
        str, typer.Option(help="auto takes sampling defaults from the model's files, and vllm does not.")
    ] = "auto",
    tool_call_parser: Annotated[
        str, typer.Option(help="hermes, llama3_json, or auto to follow the chat template.")
    ] = "auto",
    # vLLM needs this flag for what is always on here.
    enable_auto_tool_choice: Annotated[bool, typer.Option("--enable-auto-tool-choice", hidden=True)] = False,
) -> None:
    """Serve OpenAI's API over HTTP."""
    from onekernel.server import _http, _model

    settings = _model.Settings(
        served_model_name=served_model_name or (),
        api_key=api_key or (),
        max_requests=max_requests,
        shutdown_timeout=shutdown_timeout,
        generation_config=generation_config,
        tool_call_parser=tool_call_parser,
    )
    _http.serve(model, options, settings, host, port)
