"""Buckets that demand more than MinIO does, behind a proxy that enforces the service's documented rule."""

import base64

import pytest

from lab import servers
from lab.places import Bucket, server
from lab.project import Project, files, folder
from lab.proxy import Refusal, s3_proxy

ROWS = [(1, "2026-01-01", "north", 5)]


def copy_to(fanfold, root, proxy, *buckets, **env):
    project = Project(fanfold, root)
    project.put("raw/1.csv", *ROWS)
    outputs = (folder(f"rows{n}", "raw", path=f"{bucket.url}/rows") for n, bucket in enumerate(buckets))
    project.define(files(), *outputs, top=f'journal = "{buckets[-1].url}/journal"')
    fanfold.env |= buckets[0].aws | {"AWS_ENDPOINT_URL": proxy.endpoint} | env
    project.run()
    for bucket in buckets:
        assert [tuple(row.values()) for row in bucket.read("rows", "parquet").to_pylist()] == ROWS


@pytest.fixture
def proxy():
    with s3_proxy(server("FANFOLD_TEST_S3")) as proxy:
        yield proxy


def test_one_job_writes_to_buckets_in_two_regions(fanfold, tmp_path, bucket, proxy):
    far = Bucket(server("FANFOLD_TEST_S3"))

    def in_its_region(method, path, headers):
        region = "eu-west-1" if far.name in path else "us-east-1"
        if f"/{region}/s3/" not in headers["Authorization"]:
            return Refusal(301, "PermanentRedirect", "Use the specified endpoint.", {"x-amz-bucket-region": region})

    proxy.refusal = in_its_region
    copy_to(fanfold, tmp_path, proxy, bucket, far)
    assert proxy.injected > 0


def test_a_bucket_under_object_lock_gets_checksums(fanfold, tmp_path, bucket, proxy):
    def with_checksum(method, path, headers):
        if method == "PUT" and "Content-MD5" not in headers:
            return Refusal(400, "InvalidRequest", "Content-MD5 OR x-amz-checksum- HTTP header is required")

    proxy.refusal = with_checksum
    copy_to(fanfold, tmp_path, proxy, bucket)
    assert proxy.injected > 0


def test_a_policy_that_demands_a_kms_key_by_header_is_met(fanfold, tmp_path, monkeypatch):
    def with_key(method, path, headers):
        makes_object = (method == "PUT" and "uploadId" not in path) or (method == "POST" and "?uploads" in path)
        if makes_object and headers["x-amz-server-side-encryption-aws-kms-key-id"] != "lake-key":
            return Refusal(403, "AccessDenied", "Access Denied")

    monkeypatch.setenv("MINIO_KMS_SECRET_KEY", f"lake-key:{base64.b64encode(bytes(32)).decode()}")
    with servers.minio() as endpoint, s3_proxy(endpoint) as proxy:
        proxy.refusal, bucket = with_key, Bucket(endpoint)
        copy_to(fanfold, tmp_path, proxy, bucket, AWS_SSE_KMS_KEY_ID="lake-key")
        key = bucket.keys("rows/part-")[0]
        assert bucket.client.head_object(Bucket=bucket.name, Key=key)["ServerSideEncryption"] == "aws:kms"
