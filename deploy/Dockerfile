# From the repository's root: docker build -f deploy/Dockerfile -t calmon:0.1.0 .
FROM python:3.13.7-slim-bookworm AS base

FROM base AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY monitor monitor
COPY simulation simulation
RUN python -m venv --without-pip /opt/calmon \
    && pip --python /opt/calmon/bin/python install --no-cache-dir --constraint constraints.txt ".[schemas]" \
    && find /opt/calmon/lib/*/site-packages/scipy /opt/calmon/lib/*/site-packages/sklearn \
        -type d -name tests -prune -exec rm -r {} +

FROM base
COPY --from=build /opt/calmon /opt/calmon
# A container's loopback is its own: publishing the port is what decides who can reach it.
ENV PATH=/opt/calmon/bin:$PATH PYTHONUNBUFFERED=1 CALMON_LISTEN=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["calmon"]
CMD ["run"]
