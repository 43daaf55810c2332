"""AG-UI 1.0, as CopilotKit and assistant-ui speak it."""
