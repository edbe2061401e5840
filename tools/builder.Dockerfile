# For cibuildwheel. Its own images have no MLIR.
FROM debian:12
RUN apt-get update && apt-get install --yes --no-install-recommends \
    clang-22 cppzmq-dev libabsl-dev libcereal-dev libhwy-dev libmlir-22-dev libzmq3-dev libzstd-dev \
    lld-22 llvm-22-dev mlir-22-tools pkgconf python3-dev python3-venv zlib1g-dev
# cibuildwheel builds with the first of these, and runs its own commands with the second.
RUN python3 -m venv /opt/python/cp311-cp311 && ln -s cp311-cp311 /opt/python/cp39-cp39 && \
    /opt/python/cp311-cp311/bin/pip install auditwheel build patchelf
