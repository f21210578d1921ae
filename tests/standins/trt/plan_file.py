"""A plan: a header, a JSON description, then the payload of the part that computes."""

import json
import struct
import zlib

from tests.standins.status import Refused

# magic, checksum, description bytes, payload bytes, version (at byte 24, as in real plans), SM
HEADER = struct.Struct("<4sIQQ4B2B2x")
SERIALIZATION = "1: [stdArchiveReader.cpp::StdArchiveReader] Error Code 1: Serialization "


def _identity(standin):
    release = standin.release
    magic = b"vtrt" if release.is_rtx else b"ftrt" if release.has("8.6-") else b"ptrt"
    return magic, (*release.numbers, 0)[:4], tuple(standin.options["sm"])


def pack(standin, spec, payload):
    magic, version, sm = _identity(standin)
    description = json.dumps(spec, sort_keys=True).encode()
    body = description + payload
    return (
        HEADER.pack(magic, zlib.crc32(body), len(description), len(payload), *version, *sm) + body
    )


def unpack(standin, data):
    magic, version, sm = _identity(standin)
    if len(data) < HEADER.size or data[:4] != magic:
        assertion = "magicTagRead == magicTag failed.Magic tag does not match"
        if standin.release.has("8.6- rtx"):
            assertion = "plan->header.magicTag == rt::kPLAN_MAGIC_TAG failed."
        raise Refused(f"{SERIALIZATION}(Serialization assertion {assertion})")
    _, checksum, description_size, payload_size, *numbers = HEADER.unpack_from(data)
    if tuple(numbers[:4]) != version:
        if standin.release.has("8.6- rtx"):
            raise Refused(
                "Error Code 6: API Usage Error (The engine plan file is not compatible with this "
                "version of TensorRT, expecting library version {}.{}.{}.{} got {}.{}.{}.{}, "
                "please rebuild.)".format(*version, *numbers[:4])
            )
        raise Refused(
            f"{SERIALIZATION}(Serialization assertion safeVersionRead == safeSerializationVersion "
            "failed.Version tag does not match.)"
        )
    body = data[HEADER.size :]
    if len(body) != description_size + payload_size:
        raise Refused(
            f"{SERIALIZATION}(Serialization assertion plan->header.size == blobSize failed.Size "
            "specified in header does not match archive size)"
        )
    if zlib.crc32(body) != checksum:
        raise Refused(f"{SERIALIZATION}(Serialization assertion failed.CRC-32 checksum mismatch)")
    if tuple(numbers[4:]) != sm:
        raise Refused(
            "6: The engine plan file is generated on an incompatible device, expecting compute "
            "{}.{} got compute {}.{}, please rebuild.".format(*sm, *numbers[4:])
        )
    return json.loads(body[:description_size].decode()), body[description_size:]
