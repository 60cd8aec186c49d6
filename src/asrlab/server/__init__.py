"""`asrlab serve`: a model behind OpenAI's transcription route, Vosk's WebSocket and a page."""
