"""The checks. Each discharges one obligation for one candidate."""
