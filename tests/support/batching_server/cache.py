"""A paged KV cache with prefix caching. A block holds its text in place of keys and values."""

from collections import OrderedDict

from faults import fault

BLOCK_SIZE = 16
BLOCKS = 1024


class Block:
    def __init__(self):
        self.users = 0
        self.key = None
        self.text = b""
        self.shared = False
        self.followers = set()  # The tokens that have come straight after this block.


class Cache:
    def __init__(self):
        # Least recently used first. A free block can be hit until it is handed out again.
        self.free = OrderedDict.fromkeys(Block() for _ in range(BLOCKS))
        self.by_key = {}

    @property
    def usage(self):
        return 1 - len(self.free) / BLOCKS

    def match(self, keys):
        blocks = []
        for key in keys:
            if key not in self.by_key:
                break
            blocks.append(self.by_key[key])
        return blocks

    def has_room(self, count, hits=()):
        revived = sum(block.users == 0 for block in hits)
        return count + revived <= len(self.free)

    def share(self, blocks):
        for block in blocks:
            self.free.pop(block, None)
            block.users += 1
            block.shared = True

    def allocate(self):
        block, _ = self.free.popitem(last=False)
        if not (fault("stale_prefix") and block.shared):
            self.by_key.pop(block.key, None)
        block.users = 1
        block.key = None
        block.shared = False
        block.followers.clear()
        return block

    def publish(self, block, key, text):
        block.text = text
        if key not in self.by_key:
            block.key = key
            self.by_key[key] = block

    def release(self, blocks):
        # The tail goes first, since fewer prompts share it.
        for block in reversed(blocks):
            block.users -= 1
            if block.users == 0:
                self.free[block] = None
