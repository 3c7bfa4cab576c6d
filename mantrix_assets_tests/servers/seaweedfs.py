import contextlib
import functools
import itertools
import json
import subprocess
from pathlib import Path

import boto3
from botocore.config import Config

from mantrix_assets_tests.servers import data_folder, free_port, install, wait_until

ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY4711", "test-secret-key-4711"


class SeaweedServer:
    def __init__(self, folder):
        self.bin, self.folder, self.port = install("seaweedfs", "seaweedfs=4.18"), folder, free_port()
        self.url, self.bucket = f"http://127.0.0.1:{self.port}", "staging"
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(retries={"total_max_attempts": 1})
        )
        self._grpc_ports = {service: free_port() for service in ("master", "volume", "filer", "s3")}
        self._numbers = itertools.count()

    @property
    def environment(self):
        """All that a client needs, so that it looks nowhere else for an address or a credential."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(self.folder / "absent"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "absent"),
        }

    def start(self):
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "owner", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = [
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            # With no peers it leads at once.
            "-master.peers=none",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-filer.localSocket=filer.sock",
            "-s3",
            "-s3.config=s3.json",
            "-s3.localSocket=s3.sock",
            "-s3.port.iceberg=0",
            f"-s3.port={self.port}",
            *(f"-{service}.port={free_port()}" for service in ("master", "volume", "filer")),
            *(f"-{service}.port.grpc={port}" for service, port in self._grpc_ports.items()),
        ]
        with open(self.folder / "log", "ab") as log:
            command = [self.bin / "weed", "server", *options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def set_up(self):
        wait_until(lambda: self.client.create_bucket(Bucket=self.bucket), "SeaweedFS")
        # It takes one write, and then holds the next back until it is fifteen seconds old.
        for key in ("started", "ready"):
            wait_until(functools.partial(self.client.put_object, Bucket=self.bucket, Key=key, Body=b"yes"), "a volume")

    def stop(self):
        self.process.kill()
        self.process.wait()
        for service, port in self._grpc_ports.items():
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def location(self):
        """An empty place for staging."""
        return f"s3://{self.bucket}/team/place{next(self._numbers)}"

    def keys(self, location):
        """Those of all the objects below a location."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=location.removeprefix(f"s3://{self.bucket}/") + "/"
        )
        return sorted(each["Key"] for page in pages for each in page.get("Contents", ()))


@contextlib.contextmanager
def seaweedfs_server():
    with data_folder("seaweedfs") as folder:
        server = SeaweedServer(folder)
        server.start()
        try:
            server.set_up()
            yield server
        finally:
            server.stop()
