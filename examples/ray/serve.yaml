# Two replicas with a GPU each, behind one address: `serve run examples/ray/serve.yaml`.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: onekernel
    import_path: onekernel.server.ray_serve:build
    args:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      max_model_len: 4096
    deployments:
      - name: onekernel
        num_replicas: 2
