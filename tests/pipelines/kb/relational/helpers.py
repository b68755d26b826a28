"""Writing small databases, and reading a typed KB back as Python values."""

import contextlib
import sqlite3

from pipelines.kb.relational.in_memory import load_database
from tests.helpers import write_file

SHOP = {
    "customers.csv": "customerID,companyName,country\nALF,Alfa Foods,Germany\nBON,Bon App,France\nCAC,Bon App,NULL\n",
    "employees.csv": "employeeID,lastName,firstName,reportsTo\n1,Fenn,Ida,2\n2,Vale,Noor,NULL\n3,Quill,Bram,2\n",
    "order-details.csv": "orderID,productID,quantity\n10248,1,2\n10248,2,1\n10249,1,3\n10250,3,1\n",
    "orders.csv": (
        "orderID,customerID,employeeID,orderDate,shipVia,freight,shipName\n"
        "10248,ALF,1,1996-07-04 00:00:00.000,2,32.38,Alfa Foods\n\n"
        "10249,BON,3,1997-01-15 00:00:00.000,1,11.60,Bon App\n"
        "10250,ALF,1,NULL,2,5,Depot\n"
    ),
    "products.csv": "productID,productName,rating,discontinued\n1,Chai,3,0\n2,Tofu,1,1\n3,Ikura,2,0\n",
    "shippers.csv": "shipperID,companyName\n1,Speedy Express\n2,United Package\n",
}


def write_tables(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(directory / name, content)
    return directory


def load_tables(directory, **files):
    """Load the text of each of `files` as a CSV file, and refuse ambiguous dates as a build does."""
    write_tables(directory, {f"{name}.csv": text for name, text in files.items()})
    return load_database(directory, default_date_type=None)


def write_sqlite(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def read_classes(database):
    """Return the columns of each class by name, with its labels under `self`. A relation has its targets' labels."""
    schema = database.schema
    classes = {schema.domains[index].name: {"self": database.get_values(index).to_pylist()} for index in schema.classes}
    for index, link in enumerate(schema.links):
        if schema.is_class(link.source):
            heads, tails = database.get_edges(index)
            values = dict(zip(heads.tolist(), database.get_values(link.target).take(tails).to_pylist(), strict=True))
            column = [values.get(row) for row in range(database.get_size(link.source))]
            classes[schema.domains[link.source].name][link.name] = column
    return classes


def list_references(database):
    return {
        f"{name}.{'+'.join(key.columns)}": f"{key.table}.{'+'.join(key.references)}"
        for name, schema in database.table_schemas.items()
        for key in schema.foreign_keys
    }
