"""Access to the S3 server, which only the hosts can reach. As a script, this module runs on one of them."""

import os
import shutil
import sys
import uuid

from pyarrow import fs

from graphstore.io.storage import StoragePath


def upload_directory(host, directory, uri):
    name = uuid.uuid4().hex
    shutil.copytree(directory, host.directory / name)
    host.run("python", "-m", __name__, "copy", name, uri)


def download_directory(host, uri):
    """Return a local copy of the directory `uri`."""
    (directory := host.directory / uuid.uuid4().hex).mkdir()
    host.run("python", "-m", __name__, "copy", uri, directory.name)
    return directory


if __name__ == "__main__":
    if sys.argv[1] == "create-bucket":
        endpoint, region = os.environ["AWS_ENDPOINT_URL_S3"], os.environ["AWS_REGION"]
        fs.S3FileSystem(endpoint_override=endpoint, region=region, allow_bucket_creation=True).create_dir(sys.argv[2])
    else:
        source, target = map(StoragePath.from_path, sys.argv[2:])
        for path in source.list_files():
            (target / path).write_bytes((source / path).read_bytes())
