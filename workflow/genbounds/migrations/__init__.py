"""Opens, and where it must corrects, what the releases 16702ae, 8029702 and 33f549c stored.

`caches` and `function_keys` read their keys, logs and lists of artifacts. `unrecorded` finds out
what their results of the user's code read. `reviews` and `traces` set aside what they got wrong,
and `intervals` adds what their summaries and tables lack.
"""
