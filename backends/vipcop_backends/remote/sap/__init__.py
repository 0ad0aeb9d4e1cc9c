"""SAP RPT, on SAP AI Core."""
