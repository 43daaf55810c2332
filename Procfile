web: runwire serve --demo --host 0.0.0.0 --port $PORT
