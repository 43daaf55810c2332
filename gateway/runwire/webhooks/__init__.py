"""Webhooks: telling a back end of approvals and endings, and calling a run's own `webhook`.

    commit ─▶ queue ─▶ database ─▶ sender ─▶ attempt ─▶ receiver
       │                  ▲
       └▶ the owner's connection, on any server ─▶ sightings

`receivers` reads the configuration. With none, nothing else here is made or run.
"""
