"""Says which IAM permissions a request needs, and whether a policy gives them.

The emulator enforces none. A request or a policy that is not understood here is an error, so
nothing passes for want of a rule.
"""

import json
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from local_aws import REGION

CONDITIONS = {"ArnEquals", "StringEquals"}


@dataclass(frozen=True, order=True)
class Need:
    action: str
    resource: str
    context: tuple = ()


def needs(request, roles_of_task):
    """`roles_of_task` gives the role ARNs of a task definition."""
    service = request.credential[3]
    if service == "s3":
        return s3_needs(request)
    operation = request.headers["X-Amz-Target"].rpartition(".")[2]
    body = json.loads(request.body)
    match service, operation:
        case "sqs", "SendMessage" | "SendMessageBatch":
            account, queue = urlsplit(body["QueueUrl"]).path.strip("/").split("/")
            return [Need("sqs:SendMessage", f"arn:aws:sqs:{REGION}:{account}:{queue}")]
        case "secretsmanager", "GetSecretValue" | "PutSecretValue":
            return [Need(f"secretsmanager:{operation}", body["SecretId"])]
        case "ecs", "RunTask":
            task = body["taskDefinition"]
            passed_to = (("iam:PassedToService", "ecs-tasks.amazonaws.com"),)
            return [
                Need("ecs:RunTask", task, (("ecs:cluster", body["cluster"]),)),
                *([Need("ecs:TagResource", task)] if body.get("tags") else []),
                *(Need("iam:PassRole", role, passed_to) for role in roles_of_task(task)),
            ]
    raise ValueError(f"no rule for {service} {operation}")


def s3_needs(request):
    bucket, _, key = request.path.lstrip("/").partition("/")
    arn = f"arn:aws:s3:::{bucket}"
    options = {name for name in request.query if not name.lower().startswith(("x-amz-", "x-id"))}
    match request.method, bool(key):
        case "GET", False if "list-type" in options:
            return [Need("s3:ListBucket", arn)]
        case "POST", False if options == {"delete"}:
            keys = ElementTree.fromstring(request.body).findall(".//{*}Key")
            return [Need("s3:DeleteObject", f"{arn}/{key.text}") for key in keys]
        case "GET" | "HEAD", True if not options:
            # Without the second, a missing key is answered with 403 instead of 404.
            return [Need("s3:GetObject", f"{arn}/{key}"), Need("s3:ListBucket", arn)]
        case "PUT" | "POST", True if options <= {"uploads", "uploadId", "partNumber"}:
            found = [Need("s3:PutObject", f"{arn}/{key}")]
            if source := request.headers.get("x-amz-copy-source"):
                found.append(Need("s3:GetObject", f"arn:aws:s3:::{unquote(source).lstrip('/')}"))
            if request.headers.get("If-Match"):
                found.append(Need("s3:GetObject", f"{arn}/{key}"))
            if request.headers.get("x-amz-tagging"):
                found.append(Need("s3:PutObjectTagging", f"{arn}/{key}"))
            return found
        case "DELETE", True if options == {"uploadId"}:
            return [Need("s3:AbortMultipartUpload", f"{arn}/{key}")]
        case "DELETE", True if not options:
            return [Need("s3:DeleteObject", f"{arn}/{key}")]
    raise ValueError(f"no rule for S3 {request.method} {request.path} {sorted(options)}")


def allows(statements, need):
    return {each["Effect"] for each in statements if applies(each, need)} == {"Allow"}


def applies(statement, need):
    conditions = statement.get("Condition", {})
    assert set(statement) <= {"Sid", "Effect", "Action", "Resource", "Condition"}
    assert set(conditions) <= CONDITIONS
    return (
        need.action in statement["Action"]
        and any(matches(pattern, need.resource) for pattern in statement["Resource"])
        and all(pair in need.context for test in conditions.values() for pair in test.items())
    )


def matches(pattern, resource):
    """In an ARN, `*` stands for any text, slashes included."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), resource) is not None
