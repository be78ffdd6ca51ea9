{{- /* The schema could refuse these too, but only by printing a regular expression. */}}
{{- with .Values.image.repository }}
{{- if contains "@" . }}
{{- fail (printf "image.repository has a digest; set image.repository=%s and image.digest=%s" (first (splitList "@" .)) (last (splitList "@" .))) }}
{{- else if regexMatch ":[^/:]*$" . }}
{{- fail (printf "image.repository has a tag; set image.repository=%s and image.tag=%s" (regexReplaceAll ":[^/:]*$" . "") (last (splitList ":" .))) }}
{{- else if not (regexMatch "^[A-Za-z0-9\\[][\\]A-Za-z0-9._:-]*(/[a-z0-9._-]+)+$|^[a-z0-9._-]+$" .) }}
{{- fail (printf "image.repository %q is not a name such as registry.example.com/team/tombolo: it takes no scheme, and its path is in lower case" .) }}
{{- end }}
{{- end }}
{{- range splitList "," .Values.log.level }}
{{- if not (regexMatch "(?i)^ *(tombolo[a-z_:]*|(.+=)?(off|error|warn|info|debug|trace|[0-5]))? *$" .) }}
{{- fail (printf "log.level: %q is not a level; use error, warn, info, debug or trace, or TARGET=LEVEL" .) }}
{{- end }}
{{- end }}
