# Not built or run by this project's tests. From the top of the clone: docker build -f deploy/Dockerfile .
FROM python:3.12-slim

# For importing history, and for agents' checkpoints.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres,server]" \
    && useradd --create-home erstwhile \
    && install --directory --owner erstwhile /data

USER erstwhile
ENV ERSTWHILE_STORE=/data/memory.db HF_HOME=/data/models
VOLUME /data
EXPOSE 8377
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8377/readyz')"]
ENTRYPOINT ["erstwhile"]
CMD ["serve", "--host", "0.0.0.0"]
