"""Sign a GET for S3 in its headers, as obstore does for its own requests but not for ours."""

from __future__ import annotations

import hashlib
import hmac
import time
from urllib.parse import urlsplit


def signed_headers(url: str, keys: dict[str, str], region: str) -> dict[str, str]:
    """AWS Signature Version 4, for a URL that is already encoded and has no query."""
    parts, now = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    payload = hashlib.sha256().hexdigest()
    headers = {"host": parts.netloc, "x-amz-content-sha256": payload, "x-amz-date": now}
    if token := keys.get("session_token"):
        headers["x-amz-security-token"] = token
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join(["GET", parts.path, "", *lines, "", names, payload])
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = f"AWS4{keys['secret_access_key']}".encode()
    for step in (*scope.split("/"), text):
        signature = hmac.digest(signature, step.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys['access_key_id']}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    )
    return headers
