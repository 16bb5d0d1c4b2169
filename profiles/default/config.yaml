# Jobs are threads that hand their work to one fork server, so torch is imported once.
force-use-threads: true
scheduler: greedy
# Paths carry keys, so edits to the rules need rerun nothing. Only figures have params.
rerun-triggers: [mtime, params]
# Every output appears whole or not at all, so one that a killed run left behind is good.
ignore-incomplete: true
