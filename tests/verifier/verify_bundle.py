#!/usr/bin/python3
"""Verifies a VaultSudo audit bundle: verify_bundle.py BUNDLE KEY_FILE

This follows docs/audit-format.md and shares no code with VaultSudo, so the two check each other.
Change it from that page, never from the Rust. It exits with 0 if the bundle holds, 1 if it does
not, and 2 if it could not be checked.
"""

import argparse
import base64
import hashlib
import io
import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

MIB = 1 << 20
MAX_BUNDLE = 256 * MIB
MAX_RECORD = 32 * MIB
MAX_MANIFEST = MIB

AUTHENTICATOR_BYTES = 37
PRESENT_AND_VERIFIED = 0x01 | 0x04
BACKUP = 0x08 | 0x10
RSA_BITS = range(2048, 8193)

HEADER = b'{"bundle":"vaultsudo-audit","v":1}\n'
MANIFEST_START = b'{"manifest":'
RECORD_PURPOSE = b"vaultsudo-audit-record-v1"
MANIFEST_PURPOSE = b"vaultsudo-audit-manifest-v1"

LINE = re.compile(
    rb'\{"hash":"(?P<hash>[0-9a-f]{64})",'
    rb'(?:"key":"(?P<key>[0-9a-f]{64})","sig":"(?P<sig>[0-9a-f]{128})",)?'
    rb'"body":(?P<body>\{"v":1,[\x20-\x7e]*)\}'
)
RECORD_START = re.compile(
    rb'\{"v":1,"seq":(?P<seq>[1-9][0-9]{0,19}),"prev":"(?P<prev>[0-9a-f]{64})",'
)
KEY_FILE = re.compile(r"vaultsudo-ed25519-public-v1 ([0-9a-f]{64})")

QUESTIONS = ("asked", "never", "grant_used")

T = TypeVar("T")
Object = dict[str, object]


class InvalidError(Exception):
    """A check failed. The message quotes nothing from the bundle but numbers and hex."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InvalidError(otherwise)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def parse_object(text: bytes) -> Object:
    try:
        value = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise InvalidError("it is not JSON") from error
    if not isinstance(value, dict):
        raise InvalidError("it is not a JSON object")
    return value


def member(parent: Object, name: str, kind: type[T]) -> T:
    value = parent.get(name)
    if not isinstance(value, kind):
        raise InvalidError(f"`{name}` is missing or of the wrong type")
    return value


def strings(parent: Object, name: str) -> list[str]:
    values = member(parent, name, list)
    require(all(isinstance(value, str) for value in values), f"`{name}` must hold only strings")
    return values


def canonical(value: object) -> str:
    """RFC 8785, for what an action can hold. Python escapes strings just as it requires."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return "{" + ",".join(f"{canonical(name)}:{canonical(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if isinstance(value, (int, float)):
        require(isinstance(value, int) and 0 <= value < 1 << 32, "a number is out of range")
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Line:
    """A line whose form and hash hold."""

    hash: str
    link: str
    key: bytes | None
    signature: bytes | None
    body: bytes

    @staticmethod
    def parse(text: bytes) -> "Line":
        found = LINE.fullmatch(text)
        if found is None:
            raise InvalidError("it has neither of a line's two forms")
        digest = found["hash"].decode()
        require(sha256(found["body"]) == digest, "its body does not match its hash")
        link = sha256(text[: found.start("body")])
        return Line(digest, link, found["key"], found["sig"], found["body"])

    def signer(self, purpose: bytes) -> str:
        """The line's own key, once its signature holds. That does not make the key trusted."""
        if self.key is None or self.signature is None:
            raise InvalidError("it is not signed")
        key = self.key.decode()
        try:
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(
                bytes.fromhex(self.signature.decode()), purpose + b"\0" + bytes.fromhex(self.hash)
            )
        except InvalidSignature as error:
            raise InvalidError("its signature does not hold") from error
        return key


@dataclass(frozen=True)
class Record:
    line: Line
    seq: int
    prev: str
    session: str | None
    event: Object

    @staticmethod
    def parse(text: bytes) -> "Record":
        require(len(text) < MAX_RECORD, "it is over 32 MiB")
        line = Line.parse(text)
        start = RECORD_START.match(line.body)
        if start is None:
            raise InvalidError("its body does not begin with `v`, `seq` and `prev`")
        entry = member(parse_object(line.body), "entry", dict)
        session = None if entry.get("session") is None else member(entry, "session", str)
        event = member(entry, "event", dict)
        return Record(line, int(start["seq"]), start["prev"].decode(), session, event)


def last_heir(trusted: str, rotations: list[str]) -> str:
    records = [Record.parse(rotation.encode()) for rotation in rotations]
    heir = trusted
    for record in sorted(records, key=lambda record: record.seq):
        require(record.event.get("type") == "key_rotated", "a rotation is another kind of record")
        new = member(record.event, "key", str)
        if record.line.signer(RECORD_PURPOSE) == heir:
            heir = new
    return heir


def binary(parent: Object, name: str) -> bytes:
    text = member(parent, name, str)
    is_sound = re.fullmatch("[A-Za-z0-9_-]*", text) is not None and len(text) % 4 != 1
    require(is_sound, f"`{name}` is not base64url")
    return base64.urlsafe_b64decode(text + "==")


def check_signature(key: Object, signature: bytes, message: bytes) -> None:
    algorithm = member(key, "algorithm", str)
    try:
        public = load_der_public_key(binary(key, "spki"))
        if algorithm == "ES256" and isinstance(public, ec.EllipticCurvePublicKey):
            require(isinstance(public.curve, ec.SECP256R1), "the key is on another curve")
            public.verify(signature, message, ec.ECDSA(SHA256()))
        elif algorithm == "RS256" and isinstance(public, rsa.RSAPublicKey):
            require(public.key_size in RSA_BITS, "the key's size is out of range")
            public.verify(signature, message, padding.PKCS1v15(), SHA256())
        elif algorithm == "EdDSA" and isinstance(public, Ed25519PublicKey):
            public.verify(signature, message)
        else:
            raise InvalidError("the key is not of its algorithm")
    except (InvalidSignature, UnsupportedAlgorithm, ValueError) as error:
        raise InvalidError("the assertion's signature does not hold") from error


def possible_factors(event: Object) -> list[str]:
    """Checks an endorsement's evidence, and says what it can count as."""
    evidence = member(event, "evidence", dict)
    if evidence.get("kind") == "ciba":
        member(evidence, "issuer", str)
        member(evidence, "subject", str)
        token = member(evidence, "token", str)
        require(re.fullmatch("[0-9a-fA-F]{64}", token) is not None, "`token` is not a hash")
        return ["ciba"]
    assertion, origin = member(evidence, "assertion", dict), member(evidence, "origin", str)
    terms = member(assertion, "terms", dict)
    require(
        terms.get("purpose") == "vaultsudo-approve-v1"
        and all(terms.get(name) == event.get(name) for name in ("request", "hash", "reach")),
        "the assertion was made for something else",
    )

    client_data = binary(assertion, "client_data")
    client = parse_object(client_data)
    require(
        client.get("type") == "webauthn.get"
        and client.get("origin") == origin
        and not client.get("crossOrigin")
        and client.get("topOrigin") is None,
        "the assertion is of another type or origin",
    )
    challenge = binary(client, "challenge").hex()
    require(challenge == sha256(canonical(terms).encode()), "the assertion is for other terms")

    data = binary(assertion, "authenticator_data")
    require(len(data) >= AUTHENTICATOR_BYTES, "the authenticator data is too short")
    site, flags = (urlsplit(origin).hostname or "").encode(), data[32]
    require(data[:32].hex() == sha256(site), "the assertion is for another site")
    require(flags & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED, "the user was not verified")
    message = data + hashlib.sha256(client_data).digest()
    check_signature(member(evidence, "key", dict), binary(assertion, "signature"), message)
    return ["passkey"] if flags & BACKUP else ["passkey", "hardware"]


@dataclass
class Case:
    """What the bundle has said so far of one request or grant."""

    asked: str | None = None
    granted: set[str] = field(default_factory=set)
    allowed_by_decisions: list[bool] = field(default_factory=list)
    endorsements: list[tuple[object, object]] = field(default_factory=list)

    def endorse(self, kind: str, event: Object) -> None:
        """The section on endorsements."""
        if kind == "asked" and event["hash"] != self.asked:
            self.endorsements = []
        elif kind == "endorsed":
            by = member(event, "by", dict)
            require(by.get("factor") in possible_factors(event), "it claims another factor")
            self.endorsements.append((by, event.get("reach")))
        elif kind == "decided" and self.asked is not None and event.get("grant") is None:
            who = member(event, "decision", dict).get("by")
            proof = who.get("proof") if isinstance(who, dict) else None
            if isinstance(proof, dict) and "endorsed" in proof:
                named = member(proof, "endorsed", list)
                agree = any(
                    all((one, reach) in self.endorsements for one in named)
                    for _, reach in self.endorsements
                )
                require(agree and bool(named), "it names an approver who has not signed")


class Contents:
    """Step 5: the lines between the first and the last."""

    def __init__(self, manifest: Object) -> None:
        self.last = member(manifest, "last", int)
        self.policies = set(strings(manifest, "lost_policies"))
        self.cases: defaultdict[tuple[str | None, str], Case] = defaultdict(Case)
        self.previous: Record | None = None
        self.records = 0
        self.unexplained: list[int] = []
        self.losses: list[int] = []

    def add_policy(self, text: bytes) -> None:
        policy = parse_object(text)
        digest = sha256(member(policy, "text", str).encode())
        require(digest == member(policy, "policy", str), "the policy does not match its hash")
        self.policies.add(digest)

    def add_record(self, text: bytes) -> None:
        record = Record.parse(text)
        before, link = (
            (self.previous.seq, self.previous.line.link) if self.previous else (0, "0" * 64)
        )
        require(before < record.seq <= self.last, f"record {record.seq} is out of order")
        if record.seq == before + 1:
            require(record.prev == link, f"record {record.seq} is not linked to the one before")
        policy = record.event.get("policy")
        if isinstance(policy, str) and re.fullmatch("[0-9a-f]{64}", policy):
            require(policy in self.policies, f"policy {policy} is missing")
        if not self.follow(record):
            self.unexplained.append(record.seq)
        if record.event.get("type") == "records_lost":
            self.losses.append(record.seq)
        self.previous = record
        self.records += 1

    def follow(self, record: Record) -> bool:
        """Checks the event against its case. False if an earlier record of that case is absent."""
        event = record.event
        kind = member(event, "type", str)
        if kind not in (*QUESTIONS, "hold_expired", "endorsed", "decided", "finished"):
            return True
        digest = member(event, "hash", str)
        if kind in QUESTIONS:
            action = member(member(event, "question", dict), "action", dict)
            require(
                sha256(canonical(action).encode()) == digest, "the action does not match its hash"
            )
        if kind == "never":
            return True

        case = self.cases[
            record.session, member(event, "grant" if kind == "grant_used" else "request", str)
        ]
        case.endorse(kind, event)
        if kind == "asked":
            case.asked, case.allowed_by_decisions = digest, []
            return True
        if kind == "grant_used":
            case.granted.add(digest)
            return True
        if kind == "finished" and digest in case.granted:
            return True
        if case.asked is None:
            return False

        require(digest == case.asked, "it names another action than was asked")
        if kind == "decided":
            outcome = member(member(event, "decision", dict), "outcome", str)
            case.allowed_by_decisions.append(outcome in ("approved", "observed"))
        if kind == "finished":
            if not case.allowed_by_decisions:
                return False
            require(any(case.allowed_by_decisions), "no decision allowed what it finished")
        return True


def trusted_manifest(last_line: bytes, trusted: str) -> Object:
    """Steps 2 and 3."""
    require(last_line.startswith(MANIFEST_START), "the last line is not a manifest")
    text = last_line[len(MANIFEST_START) : -len(b"}\n")]
    require(len(text) <= MAX_MANIFEST, "it is over 1 MiB")
    line = Line.parse(text)
    key = line.signer(MANIFEST_PURPOSE)
    manifest = parse_object(line.body)
    heir = last_heir(trusted, strings(manifest, "rotations"))
    require(key == heir, f"it was signed by {key}, and the trusted key leads to {heir}")
    return manifest


def verify(bundle: bytes, trusted: str) -> list[str]:
    """The lines of the report, or `InvalidError`."""
    require(len(bundle) <= MAX_BUNDLE, "the file is over 256 MiB")
    require(bundle.startswith(HEADER), "the first line is not that of a version 1 bundle")
    require(bundle.endswith(b"}\n"), "the file does not end in `}` and a newline")
    end = bundle.rfind(b"\n", 0, -1) + 1
    try:
        manifest = trusted_manifest(bundle[end:], trusted)
    except (InvalidError, UnicodeError) as error:
        raise InvalidError(f"the manifest: {error}") from error
    content = bundle[:end]
    require(
        sha256(content) == member(manifest, "content", str), "the content is not what was signed"
    )

    contents = Contents(manifest)
    lines = io.BytesIO(content)
    lines.seek(len(HEADER))
    for number, line in enumerate(lines, start=2):
        add = contents.add_policy if line.startswith(b'{"policy":') else contents.add_record
        try:
            add(line[:-1])
        except (InvalidError, UnicodeError) as error:
            raise InvalidError(f"line {number}: {error}") from error
    require(
        contents.records == member(manifest, "records", int), "the manifest counts other records"
    )

    scope = {"uid": manifest.get("uid"), **member(manifest, "selection", dict)}
    report = [f"verified {contents.records} records, selected by {json.dumps(scope)}"]
    keeping = member(manifest, "key_kept_in", str)
    require(keeping in ("tpm", "file"), "`key_kept_in` is neither `tpm` nor `file`")
    report.append(f"the key is kept in a {'TPM' if keeping == 'tpm' else 'file'}")
    if manifest.get("recovery") is not None:
        reason = json.dumps(member(manifest, "recovery", str))
        report.append(f"warning: the chain began by a recovery: {reason}")
    if (first := member(manifest, "first", int)) > 1:
        report.append(f"warning: the records before {first} had been pruned")
    for seq in contents.losses:
        report.append(f"warning: record {seq} says that records could not be written")
    for seq in contents.unexplained:
        report.append(f"warning: the question or approval behind record {seq} is not in the bundle")
    for policy in strings(manifest, "lost_policies"):
        report.append(f"warning: the daemon had no text for policy {json.dumps(policy)}")
    return report


def read_at_most(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def read_key(path: Path) -> str | None:
    """Also takes a copy that an editor or a mail program gave a byte order mark or CRLF."""
    data = read_at_most(path, 4096)
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    found = KEY_FILE.fullmatch(data.decode(encoding, errors="replace").strip())
    return found[1] if found else None


def main() -> int:
    parser = argparse.ArgumentParser(description="Verifies a VaultSudo audit bundle.")
    parser.add_argument("bundle", type=Path)
    parser.add_argument(
        "key", type=Path, help="a copy of audit.pub that did not come with the bundle"
    )
    arguments = parser.parse_args()
    try:
        trusted = read_key(arguments.key)
        bundle = read_at_most(arguments.bundle, MAX_BUNDLE + 1)
    except OSError as error:
        parser.error(str(error))
    if trusted is None:
        parser.error(f"{arguments.key} is not a public key file. Give a copy of audit.pub.")
    try:
        print("\n".join(verify(bundle, trusted)))
    except InvalidError as error:
        print(f"NOT VERIFIED: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
