"""Amazon S3, and the stores that speak its protocol."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Callable
from typing import Any

import boto3
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from beam_pipelines.storage import failures
from beam_pipelines.storage.concurrency import THREADS, concurrently
from beam_pipelines.storage.failures import PassingError, StoreError, StoreSetupError, no_bucket, refusal
from beam_pipelines.storage.objects import ObjectStore, Page, split
from beam_pipelines.storage.paths import Stat, basename, join
from beam_pipelines.storage.settings import Access

COPY_BYTES = 1 << 30
"""One request copies at most 5 GiB."""
_PASSING_CODES = {"RequestTimeout", "SlowDown", "InternalError", "IncompleteBody", "BadDigest"}
_BROKEN_CONNECTIONS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,
    ConnectionError,
    TimeoutError,
)
_FAILED_LOOK_UPS = (exceptions.CredentialRetrievalError, exceptions.MetadataRetrievalError)


class S3Store(ObjectStore):
    def __init__(self, access: Access) -> None:
        config = Config(
            retries={"total_max_attempts": 1},
            max_pool_connections=2 * THREADS,
            read_timeout=120,
            signature_version=UNSIGNED if access.is_anonymous else None,
        )
        try:
            session = boto3.Session() if access.is_anonymous else _session_with_credentials()
            self.client = session.client("s3", access.region, endpoint_url=access.endpoint, config=config)
        except StoreError:
            raise
        except (exceptions.BotoCoreError, ValueError) as error:
            raise StoreSetupError(errno.EINVAL, f"The settings for s3:// are unusable: {error}") from None
        if access.requester_pays:
            self.client.meta.events.register("before-call.s3", _agree_to_pay)

    def translate(self, url: str, error: Exception) -> OSError | None:
        if isinstance(error, exceptions.ClientError):
            code, message = (error.response.get("Error", {}).get(part, "") for part in ("Code", "Message"))
            detail = f"{code}: {message}" if message else code
            if code == "NoSuchBucket":
                return no_bucket(url)
            if code == "NoSuchUpload":
                return StoreError(errno.EIO, f"The upload of {url} was cancelled.")
            if code in _PASSING_CODES:
                return PassingError(detail)
            return refusal(url, error.response["ResponseMetadata"]["HTTPStatusCode"], detail)
        if isinstance(error, _BROKEN_CONNECTIONS + _FAILED_LOOK_UPS):
            return PassingError(error)
        if isinstance(error, exceptions.BotoCoreError):
            return StoreSetupError(errno.EINVAL, f"{url} cannot be used: {' '.join(str(error).split())}")
        return None

    def head(self, url: str) -> Stat:
        answer = self.client.head_object(**_address(url))
        return Stat(basename(url), False, answer["ContentLength"], answer["ETag"].strip('"'))

    def page(self, prefix: str, delimiter: str, size: int, token: str | None) -> Page:
        bucket, key = split(prefix)
        optional = {"Delimiter": delimiter, "ContinuationToken": token}
        answer = self.client.list_objects_v2(
            Bucket=bucket,
            Prefix=key,
            MaxKeys=size,
            **{name: value for name, value in optional.items() if value},
        )
        files = [Stat(f["Key"], False, f["Size"], f["ETag"].strip('"')) for f in answer.get("Contents", ())]
        folders = [Stat(found["Prefix"], True, 0, "") for found in answer.get("CommonPrefixes", ())]
        return files + folders, answer.get("NextContinuationToken")

    def get(self, url: str, span: range | None) -> bytes:
        wanted = {"Range": f"bytes={span[0]}-{span[-1]}"} if span else {}
        with contextlib.closing(self.client.get_object(**_address(url), **wanted)["Body"]) as body:
            return body.read()

    def put(self, url: str, data: bytes) -> None:
        self.client.put_object(**_address(url), Body=data)

    def delete(self, url: str) -> None:
        self.client.delete_object(**_address(url))

    def begin_upload(self, url: str) -> _Multipart:
        return _Multipart(self, url)

    def copy(self, source: str, target: str) -> None:
        size, origin = self.ask(source, lambda: self.head(source)).size, _address(source)
        if size <= COPY_BYTES:
            self.ask(target, lambda: self.client.copy_object(**_address(target), CopySource=origin))
            return
        upload = _Multipart(self, target)

        def copy_part(start: int) -> dict[str, Any]:
            number, span = start // COPY_BYTES + 1, f"bytes={start}-{min(start + COPY_BYTES, size) - 1}"
            answer = upload.call(
                self.client.upload_part_copy, PartNumber=number, CopySource=origin, CopySourceRange=span
            )
            return _part(number, answer["CopyPartResult"])

        try:
            upload.parts += concurrently(copy_part, range(0, size, COPY_BYTES), at=target)
            upload.finish()
        except BaseException:
            with contextlib.suppress(OSError):
                upload.abort()
            raise

    def remove_partial_files(self, url: str) -> None:
        """The parts of an unfinished upload are charged for until it is aborted, if we may do that."""
        bucket, prefix = split(join(url, ""))
        pages = self.client.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, Prefix=prefix)
        with contextlib.suppress(OSError):
            for upload in self.ask(url, pages.build_full_result).get("Uploads", ()):
                _Multipart(self, f"s3://{bucket}/{upload['Key']}", upload["UploadId"]).abort()


class _Multipart:
    def __init__(self, store: S3Store, url: str, id: str | None = None) -> None:
        self._store, self._url = store, url
        self._address = _address(url)
        # The client sends a CRC-32 with each part unless told not to, and S3 wants that announced.
        checked = store.client.meta.config.request_checksum_calculation == "when_supported"
        self._checksum = {"ChecksumAlgorithm": "CRC32"} if checked else {}
        self._address["UploadId"] = (
            id or self.call(store.client.create_multipart_upload, **self._checksum)["UploadId"]
        )
        self.parts: list[dict[str, Any]] = []

    def call(self, method: Callable[..., Any], **details: Any) -> Any:
        return self._store.ask(self._url, lambda: method(**self._address, **details))

    def add(self, part: bytes) -> None:
        number = len(self.parts) + 1
        answer = self.call(self._store.client.upload_part, PartNumber=number, Body=part, **self._checksum)
        self.parts.append(_part(number, answer))

    def finish(self) -> None:
        self.call(self._store.client.complete_multipart_upload, MultipartUpload={"Parts": self.parts})

    def abort(self) -> None:
        self.call(self._store.client.abort_multipart_upload)


def _session_with_credentials() -> boto3.Session:
    """A machine's role is asked for once, with a second to answer, and by all of its workers together."""
    cause = ""
    for pause in (0, *failures.PAUSES[2:5]):  # Few, so that someone who has none is soon told.
        failures.wait(pause)
        try:
            if (session := boto3.Session()).get_credentials():
                return session
        except _FAILED_LOOK_UPS as error:
            cause = f"{' '.join(str(error).split()).rstrip('.')}. "
    remedy = "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    raise failures.no_credentials("s3", cause + remedy)


def _agree_to_pay(params: dict[str, Any], **_: Any) -> None:
    params["headers"]["x-amz-request-payer"] = "requester"


def _address(url: str) -> dict[str, str]:
    bucket, key = split(url)
    return {"Bucket": bucket, "Key": key}


def _part(number: int, answer: dict[str, Any]) -> dict[str, Any]:
    return {"PartNumber": number} | {
        name: answer[name] for name in ("ETag", "ChecksumCRC32") if name in answer
    }
