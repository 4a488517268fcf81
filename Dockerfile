# docs/install.md says how to run it. It needs no CUDA base image: NVRTC comes from PyPI, and the driver from the host.
FROM python:3.12-bookworm AS build
# Such as [verify], for PyTorch and transformers.
ARG EXTRAS=""
COPY . /source
RUN python -m venv /opt/onekernel && /opt/onekernel/bin/pip install --no-cache-dir "/source${EXTRAS}"

FROM python:3.12-slim-bookworm
COPY --from=build /opt/onekernel /opt/onekernel
# A volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 onekernel && install -d -o onekernel -g onekernel /home/onekernel/.cache
USER 1000
WORKDIR /home/onekernel
ENV PATH=/opt/onekernel/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
ENTRYPOINT ["onekernel"]
CMD ["--help"]
