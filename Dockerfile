FROM python:3.15.1-slim-trixie
WORKDIR /opt/timeward
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt .
RUN useradd --create-home --uid 10001 worker
USER 10001
WORKDIR /home/worker
ENV TIMEWARD_HEALTH_PORT=8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f'http://127.0.0.1:{os.environ[\"TIMEWARD_HEALTH_PORT\"]}/health')"]
CMD ["timeward", "worker", "/agent/agent.yaml"]
