# From the repository's root:  docker build -f docker/Dockerfile --target cpu -t demur:cpu .
# The other targets are gpu and train.
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
# Nothing can write bytecode once the root is read-only.
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
RUN pip install --no-cache-dir uv==0.13.15
COPY LICENSE README.md pyproject.toml docker/constraints.txt ./
COPY models models
COPY service service
COPY training training
RUN uv venv /opt/demur && uv pip install --python /opt/demur --constraints constraints.txt ".[postgres]"

FROM build AS build-gpu
COPY docker/gpu.txt ./
# The two packages own one folder, so the CPU one must go first.
RUN uv pip uninstall --python /opt/demur onnxruntime \
    && uv pip install --python /opt/demur --constraints constraints.txt --requirements gpu.txt

FROM build AS build-train
RUN uv pip install --python /opt/demur --constraints constraints.txt ".[train]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home --home-dir /tmp demur
USER 10001:10001
ENV PATH=/opt/demur/bin:$PATH PYTHONUNBUFFERED=1 ORT_DISABLE_TELEMETRY=1
ENTRYPOINT ["demur"]

FROM runtime AS train
COPY --from=build-train /opt/demur /opt/demur
# On a GPU, torch would build some kernels with Triton, which needs a C compiler.
ENV HF_HUB_DISABLE_TELEMETRY=1 TORCH_DISABLE_NATIVE_JIT=1
WORKDIR /data
CMD ["train", "--help"]

FROM runtime AS server
# A container that has lost DEMUR_MODELS must fail, not serve the shipped models.
ENV DEMUR_REQUIRE_MODELS=true DEMUR_HOST=0.0.0.0 DEMUR_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/readyz' % os.environ['DEMUR_PORT'])"]
CMD ["serve"]

FROM server AS gpu
COPY --from=build-gpu /opt/demur /opt/demur
ENV DEMUR_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM server AS cpu
COPY --from=build /opt/demur /opt/demur
