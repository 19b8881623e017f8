"""Shrink the shared libraries under a directory: `python3 strip_libraries.py DIRECTORY`.

Most of eckit's 288 MB is debug information, and padding that aligns segments to 2 MB. `strip` leaves the
padding. This keeps only the blocks that the dynamic loader maps, so the code in memory is unchanged.
"""

import struct
import sys
from bisect import bisect_left
from pathlib import Path

# The largest page size of x86-64 and ARM64. A segment that moves by a multiple of it stays aligned.
BLOCK_BYTES = 65536
ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
# p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")


def strip_library(content: bytes) -> bytearray:
    """Return the ELF file `content` without its section table and the blocks that no segment covers."""
    table_offset, segment_count = struct.unpack_from("<Q16xH", content, 32)  # e_phoff, e_phnum
    table_size = segment_count * PROGRAM_HEADER.size
    headers = [list(header) for header in PROGRAM_HEADER.iter_unpack(content[table_offset:][:table_size])]
    ranges = [(0, 1), (table_offset, table_size), *((header[2], header[5]) for header in headers)]
    block_offsets = sorted(
        {
            block
            for start, size in ranges
            for block in range(start - start % BLOCK_BYTES, start + size, BLOCK_BYTES)
        }
    )

    def translate_offset(offset: int) -> int:
        remainder = offset % BLOCK_BYTES
        return bisect_left(block_offsets, offset - remainder) * BLOCK_BYTES + remainder

    output = bytearray().join(content[offset : offset + BLOCK_BYTES] for offset in block_offsets)
    for index, header in enumerate(headers):
        header[2], header[7] = translate_offset(header[2]), min(header[7], BLOCK_BYTES)
        PROGRAM_HEADER.pack_into(
            output, translate_offset(table_offset) + index * PROGRAM_HEADER.size, *header
        )
    struct.pack_into("<QQ", output, 32, translate_offset(table_offset), 0)  # e_phoff, e_shoff
    struct.pack_into("<HH", output, 60, 0, 0)  # e_shnum, e_shstrndx
    return output


if __name__ == "__main__":
    for path in Path(sys.argv[1]).rglob("*.so*"):
        if path.is_file() and (content := path.read_bytes()).startswith(ELF64_LITTLE_ENDIAN):
            path.write_bytes(strip_library(content))
